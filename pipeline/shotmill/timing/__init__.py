"""The one timer, used by the studies and by the tuner of launch shapes."""

"""The one timer, used by the studies and to time launch shapes."""

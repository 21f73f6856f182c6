"""The kinds of stage that a decoder is made of."""

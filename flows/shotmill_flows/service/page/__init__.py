"""The results page, which is rendered on the server and reads only the results folder."""

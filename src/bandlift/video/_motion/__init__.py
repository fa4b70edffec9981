"""Motion between frames that measured different bands."""

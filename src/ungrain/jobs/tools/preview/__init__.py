"""`ungrain preview`: a few frames before and after, as a page or as one picture."""

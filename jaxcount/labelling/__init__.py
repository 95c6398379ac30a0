"""A web page for labelling and calibrating one camera."""

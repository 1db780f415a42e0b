"""Each folder turns one framework's hooks into events. The modules beside them are what all of those share."""

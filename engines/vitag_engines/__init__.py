"""Arrays in, arrays out: the X-Translator, the Bhattacharyya cost and the shipped model."""

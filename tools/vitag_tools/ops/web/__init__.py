"""The two web pages, the operator's live view and the phone page, and what serves them."""

"""The HTML report. `page` lays out any list of sections, and the other modules write them."""

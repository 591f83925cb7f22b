"""That regression for a formula's columns, site by site: the data of a default fit."""

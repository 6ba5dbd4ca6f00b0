"""`evalbot jail`: whole programs, with limited rights and resources."""

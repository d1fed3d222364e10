"""The built-in tasks. Each registers as a plugin; the core never imports them."""

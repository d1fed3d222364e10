mode: probe

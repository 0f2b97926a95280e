"""TVM Relax modules. `live`, `saved` and `script` all feed the one translation in `module`."""

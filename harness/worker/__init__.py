"""Code that runs beside a kernel, in its process. The judge believes nothing from here that it can check itself."""

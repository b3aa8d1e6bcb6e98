"""An example unit for `bridge-client fmu`."""

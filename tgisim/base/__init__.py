"""What every layer shares: errors, expressions, compilation and random keys.

Import from the modules themselves, so that an error class does not drag JAX in.
"""

//! Opens one of the zectx drivers by name, for programs and tests.

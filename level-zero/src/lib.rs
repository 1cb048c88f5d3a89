//! Owned Level Zero handles, and errors that name the failed call.

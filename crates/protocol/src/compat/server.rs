//! What differs between the eras in our dealings with a server.

//! The differences between revisions of MCP. No other module asks which revision a peer speaks.

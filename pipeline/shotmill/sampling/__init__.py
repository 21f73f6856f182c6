"""Drawing shots, counting what a decoder makes of them, and drawing them again."""

"""What all formats share: the recorder, and the pieces that they hand to it."""

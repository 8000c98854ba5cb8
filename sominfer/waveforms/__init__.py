"""Windows of the stored waveforms, and what an encoder makes of them."""

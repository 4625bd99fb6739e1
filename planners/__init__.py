"""From the fingerprint to plans."""

"""Arguments in, text or JSON out. No decisions are made here."""

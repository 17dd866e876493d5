"""The state actor: it journals every act, then routes it."""

"""A `Store` over HTTP, with the semantics that the HTTP connector asks for: as an app, or in a service's routes."""

from .app import Authenticate, StoreApp, anyone
from .routes import respond, respond_sync
from .validation import Proposal, Validate

__all__ = ["Authenticate", "Proposal", "StoreApp", "Validate", "anyone", "respond", "respond_sync"]

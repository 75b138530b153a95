"""Statistics and records. No sockets, clock or asyncio."""

def is_awaited(path):
    """Whether some program's `open` waits on a lease of this file."""
    with open("/proc/locks") as locks:
        return any("BREAKING" in line and f":{path.stat().st_ino} " in line for line in locks)

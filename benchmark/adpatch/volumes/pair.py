from adpatch.volumes.checks import differences, shared_people

__all__ = ["differences", "shared_people"]

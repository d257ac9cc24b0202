"""The table store: manifests, checksums, versions and locks."""

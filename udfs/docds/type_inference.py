"""Type inference for untyped entities that occur in the KB only as tails.

Such an entity has no triple to train on, so the reader could not learn, for example, that a
birthplace has no birthplace. Its role is the set of relations of which it is a tail. It is queried
only for the relations of which other tails of those relations are heads.
"""

import numpy as np
from scipy import sparse

from factmill.core.ragged_arrays import Array

# Below this triple count, the absence of a relation's tails among another's heads may be due to
# chance. Triples are counted instead of distinct tails, because a few tails that are common to many
# heads are attribute values, such as countries, and are unlikely to be heads.
MIN_TRIPLE_COUNT = 20


def infer_role_relations(
    heads: Array, relations: Array, tails: Array, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """Return a (role, relation) mask of the relations to query, and each entity's role index.

    `heads`, `relations` and `tails` are the triples as indices, and `shape` is
    (entity count, relation count). Role 0 is queried for all relations.
    """
    relation_count = shape[1]
    is_head, is_tail = (
        sparse.csr_array((np.ones(len(entities), dtype=bool), (entities, relations)), shape)
        for entities in (heads, tails)
    )
    is_tail = is_tail[:, np.bincount(relations, minlength=relation_count) >= MIN_TRIPLE_COUNT]
    cooccurrence = is_tail.T @ is_head
    role_hashes = is_tail @ np.random.default_rng(0).integers(1, 1 << 48, is_tail.shape[1])
    role_hashes[heads] = 0
    _, first_indices, role_indices = np.unique(
        np.append(0, role_hashes), return_index=True, return_inverse=True
    )
    relation_masks = (is_tail[first_indices[1:] - 1] @ cooccurrence).toarray()
    return np.vstack([np.ones((1, relation_count), dtype=bool), relation_masks]), role_indices[1:]

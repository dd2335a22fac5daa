/* Recurrent and sliding layers forget, so a sequence cannot simply go back. It keeps snapshots of
 * what those layers held at a few positions, returns to one, and runs the tokens after it again. */
#ifndef PLANISH_ENGINE_SNAPSHOT_H
#define PLANISH_ENGINE_SNAPSHOT_H

#include "engine/sequence.h"

/* Takes a snapshot at `position`, from which the sequence is about to run, if that is its bookmark
 * or the latest snapshot is far behind. Without the memory for one, it goes without. */
void pln_snapshot_if_due(pln_sequence *sequence, size_t position);

/* Lets go of the snapshots past a position. Says whether there were any. */
bool pln_snapshots_drop_after(pln_sequence *sequence, size_t position);

/* Gives a fork that has none the same snapshots. */
void pln_snapshots_share(pln_sequence *fork, const pln_sequence *source);

/* Brings what is cached back to `position`, or else to the nearest that is possible before it. */
void pln_sequence_go_back(pln_sequence *sequence, size_t position);

#endif

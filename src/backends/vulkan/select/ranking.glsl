// Finding a place in a row's falling order without sorting it. A workgroup takes a row, and narrows
// a range of keys by weighing them into one bin a thread. The keys in question are listed first,
// from the chunks or the bucket that may have them, and the rest is done in shared memory unless
// they are too many.

#include "backends/vulkan/select/weighing.glsl"

// The keys still in question.
struct Range {
    Key lowest, highest;
};

const Scale COUNTING = Scale(0, 0, 0, 0);
const uint MAX_LISTED = 2048, LIKELY_CHUNKS = 4 * THREADS;
const float NO_SHARE = -1;

uint wanted_bucket = ANY_BUCKET; // the keys of other buckets are not in question either

shared Key listed[MAX_LISTED];
shared uint listed_count; // also of those that found no room

shared uint likely_chunks[LIKELY_CHUNKS], likely_count;

shared uint bin_counts[THREADS];
shared Key bin_keys[THREADS]; // any one of each bin
shared Range narrowed;
shared Weight passed;

uint load_half(uint64_t address, uint index) {
    return uint(HalfSource(at(address, index, 2)).value);
}

void add_to_bin(Scale scale, Range range, uint shift, Key key) {
    Weight weight = key >= range.lowest && key <= range.highest ? weigh(scale, key_value(key)) : 0;
    if (weight == 0)
        return;
    uint bin = uint(range.highest - key >> shift), low = uint(weight);
    uint high = uint(weight >> 32) + (atomicAdd(bin_lows[bin], low) + low < low ? 1 : 0);
    if (high != 0)
        atomicAdd(bin_highs[bin], high);
    if (atomicAdd(bin_counts[bin], 1) == 0)
        bin_keys[bin] = key;
}

// What a scan does with the keys in its range: list them, in no order, or add them to the bins.
struct Scan {
    Scale scale;
    Range range, found; // the second is the least that has the thread's own
    uint shift;
    bool lists;
};

void take_key(inout Scan scan, Key key) {
    if (key < scan.range.lowest || key > scan.range.highest)
        return;
    scan.found = Range(min(scan.found.lowest, key), max(scan.found.highest, key));
    uint place = scan.lists ? atomicAdd(listed_count, 1) : MAX_LISTED;
    if (place < MAX_LISTED)
        listed[place] = key;
    if (!scan.lists)
        add_to_bin(scan.scale, scan.range, scan.shift, key);
}

// Four threads take the wanted bucket of each span.
void scan_bucket(inout Scan scan) {
    for (uint span = thread_index() / 4; span < span_count(); span += THREADS / 4) {
        uint64_t sorted = sorted_span(span);
        uint before = load_half(sorted, max(wanted_bucket, 1) - 1),
             end = load_half(sorted, wanted_bucket);
        for (uint first = (wanted_bucket > 0 ? before : 0) + thread_index() % 4; first < end;
             first += 32) {
            Key keys[8];
            [[unroll]] for (uint i = 0; i < 8; i++) keys[i] = key_at(
                span * PLN_VK_TALLY_SPAN +
                load_half(sorted, BUCKETS + min(first + 4 * i, end - 1)));
            [[unroll]] for (uint i = 0; i < unrolled(8); i++) {
                if (first + 4 * i < end)
                    take_key(scan, keys[i]);
            }
        }
    }
}

// Those from `first` on that reach the range. Gives their number.
uint find_likely_chunks(Range range, uint first) {
    Key maxima[4];
    [[unroll]] for (uint i = 0; i < 4; i++) maxima[i] =
        chunk_maximum(min(first + i * THREADS + thread_index(), args.chunks - 1));
    barrier();
    likely_count = 0;
    barrier();
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint chunk = first + i * THREADS + thread_index();
        if (chunk < args.chunks && maxima[i] >= range.lowest)
            likely_chunks[atomicAdd(likely_count, 1)] = chunk;
    }
    barrier();
    return likely_count;
}

// Eight threads take each chunk.
void scan_chunks(inout Scan scan) {
    for (uint first = 0; first < args.chunks; first += LIKELY_CHUNKS) {
        uint count = find_likely_chunks(scan.range, first);
        for (uint place = thread_index() / 8; place < count; place += THREADS / 8) {
            uint start = likely_chunks[place] * PLN_VK_RANKING_CHUNK + thread_index() % 8;
            Key keys[8];
            [[unroll]] for (uint i = 0; i < 8; i++) keys[i] =
                key_at(min(start + 8 * i, args.columns - 1));
            [[unroll]] for (uint i = 0; i < unrolled(8); i++) {
                if (start + 8 * i < args.columns)
                    take_key(scan, keys[i]);
            }
        }
    }
}

// Visits the keys in question. Gives the least range that has the thread's own.
Range scan_row(Scale scale, Range range, uint shift, bool lists) {
    Scan scan = Scan(scale, range, Range(range.highest, range.lowest), shift, lists);
    if (wanted_bucket == ANY_BUCKET)
        scan_chunks(scan);
    else
        scan_bucket(scan);
    return scan.found;
}

// Gives the least range that has them all.
Range list_keys(Scale scale, Range range) {
    barrier();
    listed_count = 0;
    barrier();
    Range found = scan_row(scale, range, 0, true);
    return Range(~largest_key(~found.lowest, THREADS), largest_key(found.highest, THREADS));
}

// Fills the bins from the chunks' maxima, or else from the keys in question.
void fill_bins(Scale scale, Range range, uint shift, bool maxima_only) {
    uint thread = thread_index();
    barrier();
    bin_lows[thread] = bin_highs[thread] = bin_counts[thread] = 0;
    barrier();
    if (!maxima_only && listed_count > MAX_LISTED) {
        scan_row(scale, range, shift, false);
        return;
    }
    uint count = maxima_only ? args.chunks : listed_count;
    for (uint first = thread; first < count; first += 4 * THREADS) {
        Key keys[4];
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uint index = min(first + i * THREADS, count - 1);
            keys[i] = maxima_only ? chunk_maximum(index) : listed[index];
        }
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (first + i * THREADS < count)
                add_to_bin(scale, range, shift, keys[i]);
        }
    }
}

// The least shift that leaves the range 256 bins.
uint shift_for(Range range) {
    uvec2 extent = unpackUint2x32(range.highest - range.lowest);
    return max((extent.y != 0 ? 32 + findMSB(extent.y) : findMSB(extent.x)) - 7, 0);
}

// A place in the running weight: `share` of the whole, less `short_by`, and never past its end.
Weight goal_of(Weight whole, float share, Weight short_by) {
    return min(Weight(float(whole) * share) - short_by, whole - 1);
}

// The first key, in falling order, at which the running weight passes the goal; the lowest if none
// does. With a share, the goal is at first how far short of that share of the range it lies. It is
// left as the part of the key's own weight that comes before it.
Key find_crossing(Scale scale, Range range, inout Weight goal, float share, bool maxima_only) {
    for (bool is_first = true; range.lowest < range.highest; is_first = false) {
        uint thread = thread_index(), shift = shift_for(range);
        fill_bins(scale, range, shift, maxima_only);
        u64vec2 weights = running_weights();
        if (is_first && share >= 0)
            goal = goal_of(weights.y, share, goal);
        if (goal >= weights.y)
            break;
        if (weights.x <= goal && goal - weights.x < bin_weight(thread)) {
            Key highest = range.highest - (Key(thread) << shift);
            narrowed = Range(highest - min(highest - range.lowest, (1ul << shift) - 1), highest);
            if (bin_counts[thread] == 1)
                narrowed.lowest = narrowed.highest = bin_keys[thread];
            passed = weights.x;
        }
        barrier();
        range = narrowed;
        goal -= passed;
    }
    return range.lowest;
}

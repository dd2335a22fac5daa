// A row's settings for sampling, and its tallies: the weight of each bucket, and then the weight
// that passes min-p.

struct Settings {
    float temperature, top_k, top_p, min_p, draw;
};

float setting(uint column) {
    return load_float(args.settings, 8 * own_row + column);
}

Settings load_settings() {
    return Settings(setting(0), setting(1), setting(2), setting(3), setting(4));
}

bool is_greedy(Settings settings) {
    return !(settings.temperature > 0) || settings.min_p > 1;
}

bool has_top_k(Settings settings) {
    return settings.top_k >= 1 && settings.top_k < float(args.columns);
}

// The unit leaves room for a whole row of likeliest tokens in 63 bits.
Scale scale_of(Settings settings, Key likeliest) {
    return Scale(float(args.columns < 1 << 23 ? 1ul << 40 : 1ul << 32), key_value(likeliest),
                 min(1.44269504 / settings.temperature, 3e38), 0);
}

uint64_t tally_address(uint bucket) {
    return at(args.tallies, own_row * (BUCKETS + 1) + bucket, 8);
}

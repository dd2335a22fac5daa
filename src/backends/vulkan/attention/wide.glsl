// What wide_attention and merge_wide_attention share. The rank trait is the size of a value. A
// split's result for a head is its largest score and its total, in a quad, and then its sums.

uint value_size() {
    return trait(RANK_TRAIT, args.value_size);
}

// The first page that the row sees of a split's. It may lie past the row's last.
uint first_page_of(Sight sight, uint split) {
    uint first = sight.first / PLN_VK_PAGE_TOKENS;
    return first + (split + args.splits - first % args.splits) % args.splits;
}

uint partial_start(uint head, uint split) {
    return (head * args.splits + split) * (divide_up(value_size(), 4) + 1);
}

void store_result(uint row, uint head, uint column, vec4 sums, float total, float largest) {
    store_attention(row, head, column, divide_by_total(sums, with_sink(total, largest, head)),
                    value_size());
}

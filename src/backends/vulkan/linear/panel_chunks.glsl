// One row's chunk of a packed weight, on its way to the matrix units. Beside the code
// for every encoding, NVIDIA's driver keeps a large shader's arrays in memory, at a tenth of the
// speed. So a shader knows one coding: integers of 4 or 8 bits, unless it defines ODD_INTEGERS for
// those of other widths, or DENSE_HALVES for f16 and bf16.

#ifdef DENSE_HALVES
struct PanelChunk {
    uvec4 first, second, third, fourth;
};

PanelChunk fetch_panel_chunk(pln_vk_weight w, uint columns, Row row, uint index) {
    uint chunks = divide_up(columns, PLN_VK_CHUNK_COLUMNS);
    uint64_t address = own_place(at(w.codes, row.panel * chunks + index, 1024), row, 16);
    return PanelChunk(QuadSource(address).value, QuadSource(address + 256).value,
                 QuadSource(address + 512).value, QuadSource(address + 768).value);
}

uvec4 decode_panel_chunk(pln_vk_weight w, PanelChunk chunk, Row row, uint octet) {
    int dtype = w.format >> PLN_VK_ELEMENT_SHIFT;
    uvec4 pairs = octet < 2 ? (octet == 0 ? chunk.first : chunk.second)
                            : (octet == 2 ? chunk.third : chunk.fourth);
    return to_pairs(mat2x4(unpack_quad(dtype, pairs.xy), unpack_quad(dtype, pairs.zw)));
}
#else
#define PanelChunk Chunk
#define decode_panel_chunk decode_integers

PanelChunk fetch_panel_chunk(pln_vk_weight w, uint columns, Row row, uint index) {
    Chunk chunk = Chunk(uvec4(0), uvec4(0), uvec2(0), uvec2(0), 0, 0, 0);
    uint chunks = divide_up(columns, PLN_VK_CHUNK_COLUMNS);
#ifdef ODD_INTEGERS
    uint bits = bits_of(w);
    uint64_t panel = at(w.codes, row.panel * chunks + index, 64 * bits);
    uint64_t singles = own_place(panel, row, 4) + bits / 4 * 256;
    uvec4 words = uvec4(WordSource(singles).value, 0, 0, 0);
    if (bits % 4 > 1)
        words.y = WordSource(singles + 64).value;
    if (bits == 3)
        words.z = WordSource(singles + 128).value;
    chunk.low = chunk.high = words;
    if (bits > 4)
        chunk.low = QuadSource(own_place(panel, row, 16)).value;
#else
    uint64_t address = own_place(at(w.codes, row.panel * chunks + index, 64 * bits_of(w)), row, 16);
    chunk.low = QuadSource(address).value;
    if (bits_of(w) == 8)
        chunk.high = QuadSource(address + 256).value;
#endif
    fetch_scales(w, chunks, row, index, chunk);
    return chunk;
}
#endif

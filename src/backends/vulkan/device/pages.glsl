// Finding a cache's pages, which move to no other address as it grows.

// The layer's part of a page, or 0 after a fault. Lavapipe may make a load from a short branch that
// no thread took, so the address is kept sound. Even an empty cache has an entry.
uint64_t find_page(pln_vk_layer layer, int page, int fault) {
    uvec4 directory = QuadSource(layer.directory).value;
    bool is_sound = check_index(fault, page, directory.z);
    uint64_t address = LongSource(at(packUint2x32(directory.xy), is_sound ? page : 0, 8)).value;
    return is_sound ? address + layer.offset : 0;
}

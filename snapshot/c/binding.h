/* Puts the wrappers in place of the real functions, and back.
 *
 * A library calls a function through a slot, which the loader fills from the provider's table of symbols. First that
 * table is changed, so whatever is bound from then on gets the wrapper: a lazy call, or a new library before its
 * constructors run. Then the slots that hold the real function are changed. The loader itself is left alone. It
 * decides what a name means, when constructors run and when a library is unloaded, as it always does.
 */

typedef struct {
    const struct dl_phdr_info *info;
    Range range;
    uintptr_t tags[DT_NUM], gnu_hash, relative_count;
} Library;

static int is_bound;

/* Slots that hold something else than the real function. They are judged once the loader's list is free again. */
#define MOST_STRANGERS 64
static struct {
    const Call *call;
    void *value;
} strangers[MOST_STRANGERS];
static int stranger_count;

static Library describe(const struct dl_phdr_info *info) {
    Library library = {.info = info, .range = {UINTPTR_MAX, 0}};
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_LOAD && start < library.range.start) library.range.start = start;
        if (part->p_type == PT_LOAD && end > library.range.end) library.range.end = end;
        if (part->p_type != PT_DYNAMIC) continue;
        for (const ElfW(Dyn) *entry = (void *)start; entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag == DT_RELACOUNT) library.relative_count = entry->d_un.d_val;
            if (entry->d_tag == DT_GNU_HASH) library.gnu_hash = entry->d_un.d_val;
            if (entry->d_tag > 0 && entry->d_tag < DT_NUM) library.tags[entry->d_tag] = entry->d_un.d_val;
        }
    }
    return library;
}

/* The loader makes some of a library's addresses absolute, and not others. */
static void *located(const Library *library, uintptr_t address) {
    return (void *)(address < library->info->dlpi_addr ? library->info->dlpi_addr + address : address);
}

static int protection_of(const Library *library, uintptr_t address, uintptr_t page_size) {
    const struct dl_phdr_info *info = library->info;
    int protection = 0;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        uintptr_t start = info->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_GNU_RELRO && is_within((Range){start & -page_size, end & -page_size}, address))
            return PROT_READ;
        if (part->p_type == PT_LOAD && is_within((Range){start, end}, address))
            protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return protection;
}

static int overwrite(const Library *library, uintptr_t *word, uintptr_t value) {
    uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    void *page = (void *)((uintptr_t)word & -page_size);
    int protection = protection_of(library, (uintptr_t)word, page_size), is_protected = !(protection & PROT_WRITE);
    if (is_protected && mprotect(page, page_size, protection | PROT_WRITE)) return 0;
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
    if (is_protected) mprotect(page, page_size, protection);
    return 1;
}

static uintptr_t wanted(const Call *call) { return (uintptr_t)(is_bound ? call->wrapper : *call->real); }

static uintptr_t unwanted(const Call *call) { return (uintptr_t)(is_bound ? *call->real : call->wrapper); }

static void note_blinded(const char *cause, const Call *call) {
    if (is_bound)
        note((Deed){BLINDED, .folder = cause, .folder_size = strlen(cause), .text = call->name,
                    .text_size = strlen(call->name)});
}

/* Returns whether the library now offers what is wanted under that name. */
static int rebind_symbol(const Library *library, const Call *call) {
    if (!library->gnu_hash) return 0;
    const uint32_t *header = located(library, library->gnu_hash);
    uint32_t bucket_count = header[0], first_symbol = header[1], filter_words = header[2], hash = 5381;
    const uint32_t *buckets = header + 4 + 2 * filter_words, *hashes = buckets + bucket_count;
    ElfW(Sym) *symbols = located(library, library->tags[DT_SYMTAB]);
    const char *names = located(library, library->tags[DT_STRTAB]);
    uintptr_t base = library->info->dlpi_addr;
    int is_done = 0;
    for (const char *letter = call->name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t index = buckets[hash % bucket_count]; index; index++) { /* A name may have several versions. */
        ElfW(Sym) *symbol = &symbols[index];
        if (base + symbol->st_value == unwanted(call) && !strcmp(names + symbol->st_name, call->name))
            is_done = overwrite(library, &symbol->st_value, wanted(call) - base);
        if (hashes[index - first_symbol] & 1) break;
    }
    return is_done;
}

static int rebind_symbols(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *Py_UNUSED(data)) {
    Library library = describe(info);
    if (is_within(library.range, (uintptr_t)PyDict_New)) interpreter = library.range;
    FOR_EACH_CALL(call) {
        if (!is_within(library.range, (uintptr_t)*call->real)) continue;
        call->provider = library.range;
        if (!rebind_symbol(&library, call)) note_blinded("runs where new libraries cannot be watched for ", call);
    }
    return 0;
}

static void rebind_slot(const Library *library, uintptr_t *slot, const Call *call, int may_be_lazy) {
    uintptr_t value = *slot;
    if (value == unwanted(call)) {
        if (!overwrite(library, slot, wanted(call))) note_blinded("runs where a library cannot be watched for ", call);
        return;
    }
    /* One that has not been bound yet is empty, or points back into its own library. */
    int is_unbound = !value || (may_be_lazy && is_within(library->range, (uintptr_t)located(library, value)));
    if (value == wanted(call) || value == (uintptr_t)call->stub || is_unbound || is_within(call->provider, value))
        return;
    if (stranger_count == MOST_STRANGERS) {
        note_blinded("runs beside a tool that has replaced ", call);
        return;
    }
    strangers[stranger_count].call = call;
    strangers[stranger_count++].value = (void *)value;
}

/* A function that another library offers under the same name was the loader's own choice. */
static void judge_strangers(void) {
    while (stranger_count) {
        Dl_info place;
        const Call *call = strangers[--stranger_count].call;
        int is_named = dladdr(strangers[stranger_count].value, &place) && place.dli_sname != NULL;
        if (!is_named || strcmp(place.dli_sname, call->name))
            note_blinded("runs beside a tool that has replaced ", call);
    }
}

static void rebind_table(const Library *library, const ElfW(Rela) *table, size_t first, size_t bytes) {
    const ElfW(Sym) *symbols = located(library, library->tags[DT_SYMTAB]);
    const char *names = located(library, library->tags[DT_STRTAB]);
    for (size_t i = first; i < bytes / sizeof *table; i++) {
        const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(table[i].r_info)];
        uintptr_t address = library->info->dlpi_addr + table[i].r_offset;
        unsigned type = ELF64_R_TYPE(table[i].r_info);
        /* SQLite keeps pointers to these functions among its data. */
        int is_pointer = type == R_X86_64_64 && !table[i].r_addend && !library->tags[DT_TEXTREL] && address % 8 == 0;
        if (symbol->st_shndx || !(type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || is_pointer)) continue;
        const char *name = names + symbol->st_name;
        FOR_EACH_CALL(call) {
            if (*name == *call->name && *call->real != NULL && !strcmp(name, call->name))
                rebind_slot(library, (uintptr_t *)address, call, type == R_X86_64_JUMP_SLOT);
        }
    }
}

static int rebind_slots(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *Py_UNUSED(data)) {
    Library library = describe(info);
    rebind_table(&library, located(&library, library.tags[DT_JMPREL]), 0, library.tags[DT_PLTRELSZ]);
    /* The relative ones come first, and name nothing. */
    rebind_table(&library, located(&library, library.tags[DT_RELA]), library.relative_count, library.tags[DT_RELASZ]);
    return 0;
}

/* Python lets one thread do this at a time, and no fork meanwhile. No library is unloaded while it is being visited. */
static void bind_wrappers(int should_be_bound) {
    Dl_info unused;
    if (is_bound == should_be_bound) return;
    is_bound = should_be_bound;
    dl_iterate_phdr(rebind_symbols, NULL);
    /* This waits for the loader's lock. A library that was being loaded has then been finished, and a later one
     * has no slot to change, so no page is protected here that the loader still has to write to. */
    dladdr((void *)bind_wrappers, &unused);
    dl_iterate_phdr(rebind_slots, NULL);
    judge_strangers();
}

static void find_real_functions(void) {
    FOR_EACH_CALL(call) {
        Dl_info place;
        ElfW(Sym) *symbol = NULL;
        void *found = call->stub = dlsym(RTLD_DEFAULT, call->name);
        if (found != NULL && dladdr1(found, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol && !symbol->st_shndx)
            found = dlsym(RTLD_NEXT, call->name);
        /* Newer C libraries keep the __xstat family only under its old versions. */
        if (found == NULL) found = dlvsym(RTLD_DEFAULT, call->name, "GLIBC_2.2.5");
        if (found == NULL) found = dlvsym(RTLD_DEFAULT, call->name, "GLIBC_2.4");
        *call->real = found;
    }
}

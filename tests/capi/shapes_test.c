/* Box and batched copies, in ferrocu.h and cuda_utils.h. */
#include "support.h"

#include <cuda_utils.h>

static const ferrocu_status invalid = FERROCU_INVALID_ARGUMENT;

/* A volume of doubles, and where a box starts in it. */
typedef struct {
    size_t nx, ny, nz;
    int x, y, z;
} Volume;

static size_t bytes_of(Volume volume) {
    return volume.nx * volume.ny * volume.nz * sizeof(double);
}

static size_t row_at(Volume volume, size_t y, size_t z) {
    return (((volume.z + z) * volume.ny + volume.y + y) * volume.nx + volume.x) * sizeof(double);
}

static ferrocu_placement placement_of(Volume in) {
    return (ferrocu_placement){{in.nx, in.ny, in.nz}, {in.x, in.y, in.z}};
}

static const Volume tall = {70, 130, 90, 3, 2, 1};
static const Volume small = {66, 101, 84, 1, 0, 4};

/* A row, a thin face and a thick box, in elements: each may take another route. */
static const ferrocu_xyz boxes[] = {{5, 1, 1}, {1, 100, 80}, {64, 100, 80}};

/* Whether `result` is noise 2, but for a box of noise 1 from the other volume. */
static bool has_box(const byte* result, Volume from, Volume to, ferrocu_xyz box) {
    byte* source = noise(bytes_of(from), 1);
    byte* wanted = noise(bytes_of(to), 2);
    for (size_t row = 0; row < box.y * box.z; ++row) {
        memcpy(wanted + row_at(to, row % box.y, row / box.y),
               source + row_at(from, row % box.y, row / box.y), box.x * sizeof(double));
    }
    const bool matches = memcmp(result, wanted, bytes_of(to)) == 0;
    free(source);
    free(wanted);
    return matches;
}

static int copy_legacy_box(bool is_upload, void* source, Volume from, void* target, Volume to,
                           ferrocu_xyz box) {
    return (is_upload ? copy3D_HtoD_T : copy3D_DtoH_T)(source, target, from.x, from.y, from.z,
                                                       from.nx, from.ny, to.x, to.y, to.z, box.x,
                                                       box.y, box.z, to.nx, to.ny, sizeof(double));
}

static ferrocu_status copy_box(CUstream stream, const byte* source, Volume from, byte* target,
                               Volume to, ferrocu_xyz box) {
    return ferrocu_copy_box(stream, source, placement_of(from), target, placement_of(to), box,
                            sizeof(double));
}

TEST("copy3D moves a box of doubles with a non-zero origin out of a taller volume") {
    byte* device = foreign_memory(bytes_of(tall));
    for (int i = 0; i < 3; ++i) {
        byte* source = noise(bytes_of(tall), 1);
        byte* result = noise(bytes_of(small), 2);
        put_noise(device, bytes_of(tall), 1);
        OK(copy_legacy_box(false, device, tall, result, small, boxes[i]));
        EXPECT(has_box(result, tall, small, boxes[i]));

        put_noise(device, bytes_of(small), 2);
        OK(copy_legacy_box(true, source, tall, device, small, boxes[i]));
        OK(copy_DtoH_T(device, result, 1, bytes_of(small)));
        EXPECT(has_box(result, tall, small, boxes[i]) && current() == primary());
        free(source);
        free(result);
    }
    free_foreign_memory(device);
}

TEST("a box goes between pageable, pinned and device memory") {
    CUstream stream = foreign_stream(primary());
    const size_t room = bytes_of(tall) + bytes_of(small);
    void* memory[3] = {noise(room, 0), NULL, NULL};
    byte* before[] = {noise(bytes_of(tall), 1), noise(bytes_of(small), 2)};
    byte* result = malloc(bytes_of(small));
    OK(ferrocu_allocate_pinned(primary(), room, &memory[1]));
    OK(ferrocu_allocate(stream, room, &memory[2]));
    for (int pair = 0; pair < 9; ++pair) {
        const ferrocu_xyz box = boxes[1 + pair % 2];
        byte* source = memory[pair / 3];
        byte* target = (byte*)memory[pair % 3] + bytes_of(tall);
        OK(ferrocu_copy(stream, before[0], source, bytes_of(tall)));
        OK(ferrocu_copy(stream, before[1], target, bytes_of(small)));
        OK(copy_box(stream, source, tall, target, small, box));
        OK(ferrocu_copy(stream, target, result, bytes_of(small)));
        EXPECT(has_box(result, tall, small, box));
    }
    OK(ferrocu_free(stream, memory[1]));
    OK(ferrocu_free(stream, memory[2]));
    OK(cuStreamDestroy(stream));
    free(memory[0]);
    free(before[0]);
    free(before[1]);
    free(result);
}

TEST("a box that does not fit is refused, and an empty one is not") {
    const Volume cube = {4, 4, 4, 0, 0, 0};
    const Volume moved[] = {{4, 4, 4, 1, 0, 0}, {4, 4, 4, 0, 1, 0}, {4, 4, 4, 0, 0, -1}};
    const ferrocu_xyz whole = {4, 4, 4};
    byte host[512];
    void* device = NULL;
    OK(ferrocu_allocate(NULL, sizeof host, &device));
    LEGACY_FAILS(copy_legacy_box(true, host, moved[0], device, cube, whole), invalid,
                 "at (1, 0, 0)");
    LEGACY_FAILS(copy_legacy_box(true, host, cube, device, moved[1], whole), invalid,
                 "at (0, 1, 0)");
    LEGACY_FAILS(copy_legacy_box(false, device, moved[2], host, cube, whole), invalid, "negative");
    LEGACY_FAILS(copy_legacy_box(false, NULL, cube, host, cube, whole), invalid, "NULL");
    LEGACY_FAILS(copy_legacy_box(true, host, cube, device, cube, (ferrocu_xyz){4, 4, SIZE_MAX}),
                 invalid, "overflows");
    OK(copy_legacy_box(true, NULL, cube, NULL, cube, (ferrocu_xyz){4, 0, 4}));

    REFUSED(copy_box(NULL, host, cube, device, moved[0], whole), invalid, "at (1, 0, 0)");
    REFUSED(copy_box(NULL, host, cube, device, tall, whole), invalid, "ends after 512");
    REFUSED(copy_box(NULL, device, cube, device, moved[0], (ferrocu_xyz){2, 1, 1}), invalid,
            "overlap");
    REFUSED(copy_box(NULL, NULL, cube, device, cube, whole), invalid, "NULL");
    OK(copy_box(NULL, host, cube, device, cube, (ferrocu_xyz){4, 4, 0}));
    OK(ferrocu_free(NULL, device));
}

enum { piece_count = 1000, piece_room = 300 };

/* Pieces of every size up to the room, 0 too, that land in reverse order. */
static void scatter(ferrocu_piece* pieces, const byte* from, byte* to) {
    for (size_t i = 0; i < piece_count; ++i) {
        pieces[i] = (ferrocu_piece){from + i * piece_room, to + (piece_count - 1 - i) * piece_room,
                                    i % piece_room};
    }
}

TEST("a batch goes between pageable, pinned and device memory, on the default stream too") {
    const size_t room = (size_t)piece_count * piece_room;
    static ferrocu_piece pieces[piece_count];
    CUstream streams[] = {NULL, foreign_stream(primary())};
    void* memory[4] = {noise(2 * room, 0), NULL, NULL, foreign_memory(2 * room)};
    byte* source = noise(room, 1);
    byte* wanted = noise(room, 2);
    scatter(pieces, source, wanted);
    for (size_t i = 0; i < piece_count; ++i) {
        memcpy(pieces[i].to, pieces[i].from, pieces[i].bytes);
    }
    OK(ferrocu_allocate_pinned(primary(), 2 * room, &memory[1]));
    OK(ferrocu_allocate(NULL, 2 * room, &memory[2]));
    for (int pair = 0; pair < 16; ++pair) {
        CUstream stream = streams[pair % 3 % 2];
        byte* target = (byte*)memory[pair % 4] + room;
        byte* result = noise(room, 2);
        OK(ferrocu_copy(stream, source, memory[pair / 4], room));
        OK(ferrocu_copy(stream, result, target, room));
        scatter(pieces, memory[pair / 4], target);
        OK(ferrocu_copy_batch(stream, pieces, piece_count));
        memset(pieces, 0, sizeof pieces);
        OK(ferrocu_copy(stream, target, result, room));
        OK(memcmp(result, wanted, room));
        free(result);
    }
    OK(ferrocu_free(NULL, memory[1]));
    OK(ferrocu_free(NULL, memory[2]));
    OK(cuStreamDestroy(streams[1]));
    free_foreign_memory(memory[3]);
    free(memory[0]);
    free(source);
    free(wanted);
}

TEST("a batch does not ask the driver about each piece") {
    NEEDS_DRIVER(CUDA_VERSION);
    enum { count = 1000 };
    static ferrocu_piece pieces[count];
    static char host[count];
    void* device = NULL;
    NEEDS_SIMULATOR();
    OK(ferrocu_allocate(NULL, count, &device));
    for (int i = 0; i < count; ++i) {
        pieces[i] = (ferrocu_piece){host + i, (char*)device + i, 1};
    }
    const uint64_t before = ferrocu_sim()->calls(NULL);
    OK(ferrocu_copy_batch(NULL, pieces, count));
    EXPECT(ferrocu_sim()->calls(NULL) - before < count / 10);
    OK(ferrocu_free(NULL, device));
}

TEST("a batch with one bad piece moves nothing, and an empty one is no error") {
    void* device = NULL;
    OK(ferrocu_allocate(NULL, 8, &device));
    OK(ferrocu_fill(NULL, device, 8, "x", 1));
    const ferrocu_piece pieces[] = {
        {NULL, NULL, 0}, {"abcd", device, 4}, {"efghi", (byte*)device + 4, 5}, {NULL, device, 1}};
    REFUSED(ferrocu_copy_batch(NULL, pieces, 3), invalid, "ends after 4");
    REFUSED(ferrocu_copy_batch(NULL, pieces + 3, 1), invalid, "NULL");
    REFUSED(ferrocu_copy_batch(NULL, NULL, 1), invalid, "pieces");
    OK(ferrocu_copy_batch(NULL, pieces, 1));
    OK(ferrocu_copy_batch(NULL, NULL, 0));
    EXPECT(holds_all(device, 8, 'x'));
    OK(ferrocu_free(NULL, device));
}

TEST("a box and a batch join a capture, and read pageable memory when the graph runs") {
    const Volume from = {4, 4, 1, 0, 0, 0};
    const Volume to = {2, 4, 1, 0, 0, 0};
    CUstream stream = foreign_stream(primary());
    byte* device = foreign_memory(128);
    byte host[128] = {0};
    ferrocu_piece pieces[8];
    for (size_t i = 0; i < 8; ++i) {
        pieces[i] = (ferrocu_piece){host + 16 * i, device + 64 + 8 * i, 8};
    }
    OK(cuCtxPushCurrent(primary()));
    begin_capture(stream);
    OK(copy_box(stream, host, from, device, to, (ferrocu_xyz){2, 4, 1}));
    OK(ferrocu_copy_batch(stream, pieces, 8));
    memset(host, 3, sizeof host);
    run_capture(stream);
    EXPECT(holds_all(device, 128, 3));
    OK(cuStreamDestroy(stream));
    free_foreign_memory(device);
}

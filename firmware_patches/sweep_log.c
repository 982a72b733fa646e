/* Runs in the radio's receive path, which has no time to spare: no loop, no call, no printing. */
#include "sweep_log.h"

#define SECTOR_SWEEP 0x0864
/* Tells an SNR of 0 from none. It lies below the SNR, which is kept where an entry has it. */
#define NOTED 1u

/* Places in the frame, in 16-bit words. */
#define CONTROL 0
#define SENDER 5
#define SWEEP_FIELD 8

/* Parts of an entry's `source_field`. */
#define SOURCE_AND_DIRECTION 0x0001ffffu
#define COUNTDOWN 0x03fe0000u

int note_snr(int snr)
{
    noted_snr = (uint32_t)snr << 16 | NOTED;
    return snr;
}

void log_frame(void)
{
    uint32_t snr = noted_snr;

    noted_snr = 0;
    if (!(snr & NOTED) || frame[CONTROL] != SECTOR_SWEEP)
        return;

    /* The mask keeps every write inside the ring, whatever its memory holds. */
    uint32_t next = ring.next % RING_ENTRIES;
    volatile struct entry *last = &ring.entries[(next - 1) % RING_ENTRIES];
    volatile struct entry *entry = &ring.entries[next];
    uint32_t source_low = frame[SENDER] | (uint32_t)frame[SENDER + 1] << 16;
    uint32_t source_field = frame[SENDER + 2] | (uint32_t)frame[SWEEP_FIELD] << 16;
    uint32_t last_field = last->source_field;
    uint32_t sweeps = ring.sweeps;

    if (source_low != last->source_low || (source_field ^ last_field) & SOURCE_AND_DIRECTION
        || (source_field & COUNTDOWN) >= (last_field & COUNTDOWN))
        sweeps++;

    entry->source_low = source_low;
    entry->source_field = source_field;
    entry->field_snr = (frame[SWEEP_FIELD + 1] & 0xff) | (snr & ~NOTED);
    entry->counter_flags = sweeps & 0xffff;

    /* The driver may be copying: the header tells of an entry only once that is whole. */
    ring.next = (next + 1) % RING_ENTRIES;
    ring.frames++;
    ring.sweeps = sweeps;
}

/* The log of received sector-sweep frames, laid out as the Talon's wil6210 driver reads it. */
#ifndef SWEEP_LOG_H
#define SWEEP_LOG_H

#include <stdint.h>

#define RING_ENTRIES 256

/* Little-endian words, so that the log is only ever read and written a whole word at a time. */
struct entry {
    uint32_t source_low;    /* bytes 0-3 of the sender's address */
    uint32_t source_field;  /* its bytes 4-5, then bytes 0-1 of the frame's sweep field */
    uint32_t field_snr;     /* byte 2 of the sweep field, padding, the SNR in 1/16 dB */
    uint32_t counter_flags; /* the low 16 bits of `sweeps`, then flags, which stay 0 */
};

struct ring {
    uint32_t next;
    uint32_t frames;
    uint32_t sweeps;
    struct entry entries[RING_ENTRIES];
};

_Static_assert(sizeof(struct ring) == 12 + 16 * RING_ENTRIES, "the driver's layout");

/* The linker script places these on the chip. */
extern volatile struct ring ring;
extern volatile uint32_t noted_snr;
extern volatile uint16_t frame[10];

/* Remember the SNR that the firmware has just read, and give it back. */
int note_snr(int snr);

/* Log the buffered frame if it is a sector sweep whose SNR was noted, and forget that SNR. */
void log_frame(void);

#endif

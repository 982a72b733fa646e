/* The two calls that are written into the stock ucode, and the stubs that lead from them to C.
 *
 * The C is compiled with r4-r12 and r25 out of bounds, and saves r13-r24 itself where it uses
 * them. That leaves r0-r3, blink and the flags to the stubs.
 */

	.section .frame_site, "ax"
	bl	frame_hook		/* was: nop_s; nop_s */

	.section .snr_site, "ax"
	bl.d	snr_hook		/* was: bl.d read_snr. The delay slot stays. */

	.text
	.balign 4
/* Changes only blink, which the hooked function has saved on its stack. */
frame_hook:
	push_s	blink
	push_s	r0
	push_s	r1
	push_s	r2
	push_s	r3
	lr	r0, [status32]
	push_s	r0
	bl	log_frame
	pop_s	r0
	flag	r0
	pop_s	r3
	pop_s	r2
	pop_s	r1
	pop_s	r0
	pop_s	blink
	j_s	[blink]

	.balign 4
/* Changes only what read_snr changes: r0, which it returns, r1, r2 and the flags. */
snr_hook:
	push_s	blink
	push_s	r3
	bl	read_snr
	bl	note_snr
	pop_s	r3
	pop_s	blink
	j_s	[blink]

/* By this, `beamtrack firmware` tells any version of this patch from nexmon-arc's. */
	.section .mark, "a"
	.asciz	"beamtrack"

# `make` rebuilds the compiled patch that the Python package ships. Needs gcc-arc-linux-gnu.
CROSS ?= arc-linux-gnu-
BUILD ?= build
PATCH ?= ../collector/beamtrack_collector/firmware/patch.hex

# The stubs in hooks.S save none of these, and the firmware keeps its log pointer in r25.
RESERVED = r4 r5 r6 r7 r8 r9 r10 r11 r12 r25
FLAGS = -mcpu=arc600 -std=c11 -Os -Wall -Wextra -Werror -ffreestanding -fno-pic -mno-sdata \
	-mno-millicode -fomit-frame-pointer -fno-asynchronous-unwind-tables \
	$(RESERVED:%=-ffixed-%) -nostdlib -static -Wl,--build-id=none,-e,0

$(PATCH): $(BUILD)/patch.elf
	$(CROSS)objcopy -O verilog $< $(BUILD)/patch.hex
	tr -d '\r' < $(BUILD)/patch.hex > $@

$(BUILD)/patch.elf: hooks.S sweep_log.c sweep_log.h patch.ld Makefile
	mkdir -p $(BUILD)
	$(CROSS)gcc $(FLAGS) -T patch.ld hooks.S sweep_log.c -o $@

/* The buffers of an Arrow column, outermost first, as decoding writes and encoding reads them.
 *
 * Without ROW_VALIDITY no row is null, and without ROW_OFFSETS each row has one value. Only a
 * feature list has the two STEP buffers, and only bytes have BYTE_OFFSETS. */
#ifndef EXAMPLE_LAYOUT_H
#define EXAMPLE_LAYOUT_H

enum { ROW_VALIDITY, ROW_OFFSETS, STEP_VALIDITY, STEP_OFFSETS, BYTE_OFFSETS, DATA, BUFFER_COUNT };

#endif

// libfabric programs wait by polling. With more of them than cores, the one that polls may be
// keeping the one that it waits for off the processor.
#pragma once

namespace weft::fi {

// The calling thread polled and found something.
void NoteWork();
// It found nothing. After a run of these it yields, and sooner if other threads took the offer.
void NoteIdle();

}  // namespace weft::fi

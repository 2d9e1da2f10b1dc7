// A stand-in for libcufile, on top of the stand-in CUDA driver, whose device memory is host memory.
// Tests set the fields of `plan` to make it misbehave, and read `seen`. -DOLD and -DBROKEN leave symbols out.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// By the stand-in's own handle, since a real driver with the same names may be in the process too.
#define CUDA(name, ...) ((int (*)(__VA_ARGS__))dlsym(dlopen(DRIVER, RTLD_NOW), #name))
#define stand_in_context CUDA(stand_in_context, void)
#define cuStreamSynchronize CUDA(cuStreamSynchronize, void*)
#define cuMemHostAlloc CUDA(cuMemHostAlloc, void**, size_t, unsigned)
#define cuMemcpyHtoDAsync_v2 CUDA(cuMemcpyHtoDAsync_v2, void*, void*, size_t, void*)

typedef struct { int code, cuda_code; } Status;
typedef struct { int kind; union { int fd; void* handle; }; void* operations; } Descriptor;
typedef struct { unsigned major, minor; size_t poll_kib, direct_kib; unsigned status, control, features, cache_kib,
                 per_buffer_kib, pinned_kib, batch, timeout; } Properties;
typedef struct { int mode; char* base; off_t offset, buffer_offset; size_t size; void* handle; int write; void* cookie; } Request;
typedef struct { void* cookie; int status; size_t count; } Completion;
typedef struct { unsigned size, left; Completion done[]; } Batch;

struct { long most, result, error_number, open, close, file, needs_uncached, batch, stream, status_flags; } plan;
struct { long opens, files, uncached, buffers, streams, batches, transfers, batched, streamed, last_base; } seen;
static Properties properties = {2, 17, 4, 16384, 0, 2, 0, 131072, 1024, 0, 4, 0};
#define DONE(code) return (Status){code, (code) == 5011 ? 700 : 0}
#define COUNT(field) __atomic_add_fetch(&seen.field, 1, __ATOMIC_SEQ_CST)

static void note(const char* line) {
  FILE* log = fopen(getenv("CUFILE_LOGFILE_PATH") ?: "cufile.log", "a");
  if (log) fputs(line, log), fclose(log);
}

Status cuFileDriverOpen(void) { note("open\n"); seen.opens += !plan.open; DONE(stand_in_context() ? plan.open : 5047); }
Status cuFileDriverClose(void) { note("old close\n"); DONE(plan.close); }
Status cuFileDriverGetProperties(Properties* out) { *out = properties; out->status = plan.status_flags; DONE(0); }
Status cuFileDriverSetPollMode(bool poll, size_t kib) { properties.control = 2 | poll, properties.poll_kib = kib; DONE(0); }
Status cuFileDriverSetMaxCacheSize(size_t kib) { if (!kib) DONE(5003); properties.cache_kib = kib; DONE(0); }
Status cuFileDriverSetMaxPinnedMemSize(size_t kib) { properties.pinned_kib = kib; DONE(0); }
Status cuFileBufRegister(void* base, size_t size, int flags) { if (seen.buffers) DONE(5023); seen.buffers++; DONE(0); }
Status cuFileBufDeregister(void* base) { seen.buffers--; DONE(0); }
void cuFileHandleDeregister(void* handle) { seen.files--; close((long)handle); }

Status cuFileHandleRegister(void** handle, Descriptor* file) {
  char path[40];
  int flags = fcntl(file->fd, F_GETFL);
  if (!seen.opens || file->kind != 1) DONE(5001);
  if (plan.file || (plan.needs_uncached && !(flags & O_DIRECT))) DONE(plan.file ?: 5019);
  snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
  *handle = (void*)(long)open(path, flags & O_ACCMODE);
  seen.files++, seen.uncached = !!(flags & O_DIRECT);
  DONE(0);
}

static ssize_t move(bool write, void* handle, char* base, size_t size, off_t offset, off_t buffer_offset) {
  if (!stand_in_context()) return -5047;
  if (plan.result) return errno = plan.error_number, plan.result;
  if (plan.most) size = plan.most < 0 ? 0 : size < plan.most ? size : plan.most;
  seen.last_base = (long)base;
  return write ? pwrite((long)handle, base + buffer_offset, size, offset) : pread((long)handle, base + buffer_offset, size, offset);
}
ssize_t cuFileRead(void* file, char* base, size_t size, off_t at, off_t skip) { COUNT(transfers); return move(0, file, base, size, at, skip); }
#ifndef BROKEN
ssize_t cuFileWrite(void* file, char* base, size_t size, off_t at, off_t skip) { COUNT(transfers); return move(1, file, base, size, at, skip); }
#endif

#ifndef OLD
Status cuFileDriverClose_v2(void) { note(seen.files + seen.streams + seen.buffers ? "close in use\n" : "close\n"); DONE(plan.close); }

Status cuFileBatchIOSetUp(Batch** batch, unsigned size) {
  if (size > properties.batch) DONE(5022);
  *batch = calloc(1, sizeof(Batch) + size * sizeof(Completion));
  (*batch)->size = size, seen.batches++;
  DONE(0);
}
Status cuFileBatchIOSubmit(Batch* batch, unsigned count, Request* each, unsigned flags) {
  if (plan.batch || count > batch->size) DONE(plan.batch ?: 5037);
  for (; batch->left < count; each++) {
    ssize_t moved = each->mode == 1 ? move(each->write, each->handle, each->base, each->size, each->offset, each->buffer_offset) : -5022;
    batch->done[batch->left++] = (Completion){each->cookie, moved < 0 ? 0x40 : 0x10, moved == -1 ? -errno : moved};
    COUNT(batched);
  }
  DONE(0);
}
// One at a time, and the last first.
Status cuFileBatchIOGetStatus(Batch* batch, unsigned least, unsigned* count, Completion* out, void* timeout) {
  if (!batch->left || !*count) DONE(5022);
  *count = 1, *out = batch->done[--batch->left];
  DONE(0);
}
Status cuFileBatchIOCancel(Batch* batch) { DONE(0); }
void cuFileBatchIODestroy(Batch* batch) { free(batch), seen.batches--; }

Status cuFileStreamRegister(void* stream, unsigned flags) { seen.streams++; DONE(0); }
Status cuFileStreamDeregister(void* stream) { seen.streams--; DONE(0); }
Status cuFileReadAsync(void* file, char* base, size_t* size, off_t* at, off_t* skip, ssize_t* count, void* stream) {
  void* pinned;
  if (plan.stream || cuMemHostAlloc(&pinned, *size, 0)) DONE(plan.stream ?: 5011);
  COUNT(streamed);
  if ((*count = move(0, file, pinned, *size, *at, 0)) > 0) cuMemcpyHtoDAsync_v2(base + *skip, pinned, *count, stream);
  DONE(0);
}
Status cuFileWriteAsync(void* file, char* base, size_t* size, off_t* at, off_t* skip, ssize_t* count, void* stream) {
  if (plan.stream || cuStreamSynchronize(stream)) DONE(plan.stream ?: 5011);
  COUNT(streamed);
  *count = move(1, file, base, *size, *at, *skip);
  DONE(0);
}
#endif

// Preloaded, it gives a program a wrong wall clock, or a full or a distant disk, or sealed pages.
//   CLOCK_SHIFT    seconds to add to the wall clock
//   FULL_DISK      if set, writes to regular files fail
//   ON_NFS         if set, every folder seems to be on a network file system
//   SEALED         if set, no page of a loaded file can be made writable
//   FAULTS_WHILE   if set, those hold only while this file exists
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

static const char* fault(const char* variable) {
  const char* value = getenv(variable);
  const char* file = getenv("FAULTS_WHILE");
  return value != NULL && (file == NULL || access(file, F_OK) == 0) ? value : NULL;
}

int clock_gettime(clockid_t clock, struct timespec* time) {
  const int result = (int)syscall(SYS_clock_gettime, clock, time);
  const char* shift = clock == CLOCK_REALTIME ? fault("CLOCK_SHIFT") : NULL;
  if (shift != NULL) time->tv_sec += strtol(shift, NULL, 10);
  return result;
}

ssize_t write(int file, const void* bytes, size_t count) {
  struct stat status;
  if (fault("FULL_DISK") != NULL && fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    errno = ENOSPC;
    return -1;
  }
  return syscall(SYS_write, file, bytes, count);
}

int mprotect(void* page, size_t size, int rights) {
  Dl_info file;
  if (fault("SEALED") != NULL && (rights & PROT_WRITE) != 0 && dladdr(page, &file) != 0) {
    errno = EACCES;
    return -1;
  }
  return (int)syscall(SYS_mprotect, page, size, rights);
}

int statfs(const char* path, struct statfs* system) {
  const int result = (int)syscall(SYS_statfs, path, system);
  if (fault("ON_NFS") != NULL) system->f_type = NFS_SUPER_MAGIC;
  return result;
}

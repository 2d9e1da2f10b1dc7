// Passes every call on to lavapipe. While the file LOSE_FILE exists, the calls that show a reset GPU report one:
// all of them, or only those whose names contain the text of LOSE_IN.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace {

using LookUp = void* (*)(void*, const char*);
using Call = int (*)(uint64_t, uint64_t, uint64_t, uint64_t);  // none of those below has more arguments
const int DEVICE_LOST = -4;
const char* NAMES[] = {"vkQueueSubmit", "vkWaitSemaphores", "vkGetSemaphoreCounterValue"};
Call originals[3];
LookUp device_look_up;

void* lavapipe(const char* name) {
  static void* library = dlopen("libvulkan_lvp.so", RTLD_NOW);
  return dlsym(library, name);
}

template <int which> int wrapped(uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
  bool chosen = !getenv("LOSE_IN") || strstr(NAMES[which], getenv("LOSE_IN"));
  return chosen && !access(getenv("LOSE_FILE"), F_OK) ? DEVICE_LOST : originals[which](a, b, c, d);
}

void* look_up_on_device(void* device, const char* name) {
  const Call wrappers[] = {wrapped<0>, wrapped<1>, wrapped<2>};
  void* found = device_look_up(device, name);
  for (int which = 0; found && which < 3; which++) {
    size_t length = strlen(NAMES[which]);
    if (!strncmp(name, NAMES[which], length) && (!name[length] || !strcmp(name + length, "KHR"))) {
      originals[which] = Call(found);
      return (void*)wrappers[which];
    }
  }
  return strcmp(name, "vkGetDeviceProcAddr") ? found : (void*)look_up_on_device;
}

}  // namespace

extern "C" void* vk_icdGetInstanceProcAddr(void* instance, const char* name) {
  void* found = LookUp(lavapipe("vk_icdGetInstanceProcAddr"))(instance, name);
  if (!found || strcmp(name, "vkGetDeviceProcAddr")) return found;
  device_look_up = LookUp(found);
  return (void*)look_up_on_device;
}

extern "C" int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
  if (*version > 3) *version = 3;  // later ones need more entry points
  return ((int (*)(uint32_t*))lavapipe("vk_icdNegotiateLoaderICDInterfaceVersion"))(version);
}

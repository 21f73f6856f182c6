// Keeps a stream busy for a known time.
extern "C" __global__ void wait(unsigned long long nanoseconds) {
  unsigned long long began, now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(began));
  do asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  while (now - began < nanoseconds);
}

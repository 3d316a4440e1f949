// Fused conjugate-gradient kernels. T is the scalar type and I the index type; both are defined by the caller.
// Each block writes its own partial sums and the host adds them, so no result depends on timing.

__device__ inline float conjugate(float x) { return x; }
__device__ inline double conjugate(double x) { return x; }
template <typename R> __device__ inline complex<R> conjugate(complex<R> x) { return conj(x); }

#define EACH(i, n) for (long long i = blockIdx.x * (long long)BLOCK + threadIdx.x; i < n; i += gridDim.x * (long long)BLOCK)

__device__ inline void store_sum(T value, T* sums) {
    __shared__ __align__(16) char buffer[BLOCK * sizeof(T)];
    T* shared = reinterpret_cast<T*>(buffer);
    __syncthreads();
    shared[threadIdx.x] = value;
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) shared[threadIdx.x] += shared[threadIdx.x + half];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = shared[0];
}

extern "C" {

// s += alpha p, then p = gain z + beta p, with z scaled by the diagonal m if there is one.
__global__ void turn(long long n, T alpha, T gain, T beta, const T* __restrict__ z, const T* __restrict__ m,
                     T* __restrict__ p, T* __restrict__ s) {
    EACH(i, n) {
        T old = p[i], sum = s[i], fresh = m ? m[i] * z[i] : z[i];
        s[i] = sum + alpha * old;
        p[i] = gain * fresh + beta * old;
    }
}

// r -= alpha q, with the sums for r'r and r'Mr.
__global__ void advance(long long n, T alpha, const T* __restrict__ q, const T* __restrict__ m, T* __restrict__ r,
                        T* sums) {
    T square = 0, rho = 0;
    EACH(i, n) {
        T value = r[i] - alpha * q[i], size = conjugate(value) * value;
        square += size;
        rho += m ? m[i] * size : size;
        r[i] = value;
    }
    store_sum(square, sums);
    store_sum(rho, sums + gridDim.x);
}

__global__ void dot(long long n, const T* __restrict__ p, const T* __restrict__ q, T* sums) {
    T sum = 0;
    EACH(i, n) sum += conjugate(p[i]) * q[i];
    store_sum(sum, sums);
}

// q = A p for CSR, with the sums for p'q. A group of `lanes` threads shares each row.
__global__ void product(long long n, int lanes, const I* __restrict__ pointers, const I* __restrict__ columns,
                        const T* __restrict__ values, const T* __restrict__ p, T* __restrict__ q, T* sums) {
    const int shift = __ffs(lanes) - 1, lane = threadIdx.x & (lanes - 1);
    T sum = 0;
    EACH(slot, ((n << shift) + 31) / 32 * 32) {
        long long row = slot >> shift;
        union Row { T value; int words[sizeof(T) / 4]; __device__ Row() : value(0) {} } mine, other;
        if (row < n)
            for (I k = pointers[row] + lane, end = pointers[row + 1]; k < end; k += lanes)
                mine.value += values[k] * p[columns[k]];
        for (int half = lanes / 2; half > 0; half /= 2) {
            for (int w = 0; w < sizeof(T) / 4; w++) other.words[w] = __shfl_down_sync(~0u, mine.words[w], half);
            mine.value += other.value;
        }
        if (row < n && lane == 0) {
            q[row] = mine.value;
            sum += conjugate(p[row]) * mine.value;
        }
    }
    store_sum(sum, sums);
}

// Flag each diagonal that holds an entry; diagonal d has the flag d + n.
__global__ void mark_diagonals(long long n, const I* pointers, const I* columns, bool* used) {
    EACH(row, n) for (I k = pointers[row]; k < pointers[row + 1]; k++)
        if (!used[columns[k] - row + n]) used[columns[k] - row + n] = true;
}

// Add each entry to its place in `bands`, whose row for the diagonal d is slots[d + n].
__global__ void fill_diagonals(long long n, const I* pointers, const I* columns, const T* values, const int* slots,
                               T* bands) {
    EACH(row, n) for (I k = pointers[row]; k < pointers[row + 1]; k++)
        bands[slots[columns[k] - row + n] * n + row] += values[k];
}

// q = A p from the main and upper diagonals of a Hermitian matrix, with the sums for p'q.
__global__ void banded_product(long long n, int count, const long long* __restrict__ offsets,
                               const T* __restrict__ bands, const T* __restrict__ p, T* __restrict__ q, T* sums) {
    T sum = 0;
    EACH(i, n) {
        T own = p[i], value = bands[i] * own;
        #pragma unroll 4
        for (int k = 1; k < count; k++) {
            long long offset = offsets[k];
            if (i + offset < n) value += bands[k * n + i] * p[i + offset];
            if (i >= offset) value += conjugate(bands[k * n + i - offset]) * p[i - offset];
        }
        q[i] = value;
        sum += conjugate(own) * value;
    }
    store_sum(sum, sums);
}

}

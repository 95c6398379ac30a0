// Requests to the server.

export class ApiError extends Error {}

// Rejects with an `ApiError` that has the server's message, or with another error if there is no response.
export async function fetchApi(route, timeoutMs) {
  const response = await fetch(`/api/${route}`, { signal: AbortSignal.timeout(timeoutMs) });
  if (response.status === 401) {
    // The server answers the page's URL with the sign-in form.
    location.reload();
    return new Promise(() => {});
  }
  const body = await response.json();
  if (!response.ok) throw new ApiError(body.error);
  return { body, headers: response.headers };
}

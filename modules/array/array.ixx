/// Growable vectors, ready-made arrays, and arrays as text.
export module ferrocu.array;

export import :vector;
export import :host;
export import :generate;
export import :text;
